from tests.manual import DOCS, stale_files

for path, text in stale_files().items():
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path.relative_to(DOCS.parent)}")
