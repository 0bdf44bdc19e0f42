size: 64
