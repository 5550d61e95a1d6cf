"""Beton files: reading data sets as people have them, writing them safely, and checked opening."""
