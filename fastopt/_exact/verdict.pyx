"""How the driver ends. The members are in verdict.pxd."""
