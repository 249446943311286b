"""Follow a Julia script as far as its constants lead. Nothing here runs Julia or acts on the outside world."""
