"""The CPU engine: Numba kernels on plain arrays. They report bad input, and callers describe it.

A *shape* supplies bounds and overlap, a *strategy* finds the pairs worth measuring, and a *rule*
says what overlap does to a score. `engine` puts the three together for some images, and `batches`
shares the images among threads.
"""
