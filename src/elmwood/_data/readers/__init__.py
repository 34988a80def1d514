"""Users' tables: `formats` turns a file into cells, and `columns` turns those into values.

`training` decides what each column means, and `again` reads later files with those decisions.
"""
