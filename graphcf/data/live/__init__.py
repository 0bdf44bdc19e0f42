"""Events that arrive after training: their store, their interpretation and their clock."""
