"""What follows a label audit's ranking: its result type, page, exports and corrections. Independent of Ultralytics."""
