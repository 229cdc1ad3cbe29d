"""Why one image cannot be delivered. The messages do not say which file it is; whoever opened it adds that."""


class ImageError(Exception):
    """Base of the errors that decoding raises."""

    remedy: str


class BadImageError(ImageError):
    """The file is damaged, too large or in an unknown format."""

    remedy = "Replace or remove it, or set on_bad_image=skip."


class ConversionError(ImageError):
    """The file is sound, but turning it into 8-bit RGB would ruin it. Skipping it would be wrong."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy
