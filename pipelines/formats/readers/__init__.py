"""One module for each family of event files. `recordings.READERS` lists them."""
