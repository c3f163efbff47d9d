"""`draw`: `views` says what to mark on one image, and `painting` puts the marks on it."""
