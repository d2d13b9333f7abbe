"""What every part may use: errors, atomic files, the library's place and the cache."""
