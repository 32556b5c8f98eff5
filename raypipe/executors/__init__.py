"""Where stages run: on threads in this process, or on Ray actors."""
