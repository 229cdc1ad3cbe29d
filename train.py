"""Train from a checkout: `python train.py data=cifar10 aug=cutout`. The same as `stoker train`."""

from stoker.cli.main import run_command

if __name__ == "__main__":
    run_command("train")
