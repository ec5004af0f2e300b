"""Files that belong together: an image with its mask, boxes or caption, or a sound with its text.

`patterns` is the mechanism. `discovery` finds the patterns of a source that states none, and
`lists` the files that name its samples. Both look only at a `Survey`. `kinds/paired/` reads them.
"""
