"""BERT-style models from Hugging Face's hub or a folder, run on our own kernels as teachers."""
