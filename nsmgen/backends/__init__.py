"""From a Machine to the text of a module: a printer and templates for each back end."""
