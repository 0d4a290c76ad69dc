"""Published nets that a spec can name: their catalogue, their files, and their place in a net."""
