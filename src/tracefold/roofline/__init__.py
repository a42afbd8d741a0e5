"""Every source becomes points of work, traffic and time, which are set against a GPU's roof."""
