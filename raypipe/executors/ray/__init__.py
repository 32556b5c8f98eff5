"""The Ray executor. It is the only engine code that imports Ray, and is itself imported only when used."""
