"""Object storage and web servers: a bucket, paths in it, and ranged reads that run ahead."""
