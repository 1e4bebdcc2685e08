"""The tables of Cursor's databases."""

ITEMS = "ItemTable"
DISK_KV = "cursorDiskKV"
HEADERS = "composerHeaders"
REMOTE_HEADERS = "remoteAgentHeaders"
CLI_BLOBS = "blobs"
CLI_META = "meta"
KEY_VALUE_TABLES = (ITEMS, DISK_KV)
KNOWN_TABLES = (*KEY_VALUE_TABLES, HEADERS, REMOTE_HEADERS, CLI_BLOBS, CLI_META)
KEY_VALUE_SCHEMA = "CREATE TABLE IF NOT EXISTS {} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
HEADER_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {HEADERS} (composerId TEXT PRIMARY KEY,
  workspaceId TEXT, createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER,
  isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER, subagentTypeName TEXT, value TEXT)"""
