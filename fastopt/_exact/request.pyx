"""What the solver asks for, or concludes. The members are in request.pxd."""
