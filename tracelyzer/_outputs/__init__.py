"""Puts what was rendered, and the export to Perfetto, in files and on the screen."""
