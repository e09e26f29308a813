"""The inside of `optimize`: trace a forward, fuse its convolutions, and keep track of layouts."""
