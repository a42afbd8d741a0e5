"""Attribution: gives each GPU event its launch, its run and its path."""
