"""Other people's networks: finding their files, and turning them into specs and tensors."""
