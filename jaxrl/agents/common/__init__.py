"""What the algorithms share: the on-policy and replay skeletons, optimisers and exploration."""
