"""Every private PyTorch interface that kerneljudge relies on."""
