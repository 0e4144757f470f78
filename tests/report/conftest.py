from sample import db, folder, plain  # noqa: F401
