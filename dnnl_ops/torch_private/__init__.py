"""Every use of torch's private API, each with its reason. tests/torch_private holds their tests."""
