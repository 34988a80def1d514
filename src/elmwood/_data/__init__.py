"""From users' tables to blocks of encoded rows."""
