"""Train a model: python train.py model=lora_ncl dataset=ml-1m"""

from graphcf.cli.train import main

if __name__ == "__main__":
    main()
