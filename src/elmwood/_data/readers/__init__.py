"""Users' tables: `formats` turns a file into cells, `training` decides what they mean,
and `again` reads later files with those decisions.

Nothing is imported here, since loading a model needs `reading` alone.
"""
