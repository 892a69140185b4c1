"""One module for each choice of `task=`."""
