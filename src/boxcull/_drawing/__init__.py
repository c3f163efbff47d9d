"""`draw`: `layers` says what to mark on an image, and `painting` and `captions` put it there."""
