"""Programs saved by `torch.export.save`, read without PyTorch. Nothing is unpickled."""
