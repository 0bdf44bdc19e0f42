"""LoRA-NCL and the gradient-trained models that share its trainer."""
