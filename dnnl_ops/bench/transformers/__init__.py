"""`--transformers`: pretrained models, through their libraries, beside the runtimes that people export to."""
