"""Gathers the agent's configuration from a profile's files and databases."""

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format.configuration import files, rows
from cursorkit.format.configuration.collecting import find_files
from cursorkit.format.configuration.model import Configuration, StoredConfiguration
from cursorkit.format.stores.base import Role


def read_configuration(profile: Profile) -> StoredConfiguration:
    """Reads the agent's hooks, rules, MCP servers and settings. Their texts are not masked."""
    catalog = profile.catalog
    found = find_files(profile.layout, catalog.folders, catalog.workspaces.values())
    configuration = Configuration(
        files_collected=found.is_collected, projects=found.projects, not_examined=found.not_examined
    )
    stored = StoredConfiguration(configuration, follows_references=found.follows_references)
    for done, file in enumerate(found.files, 1):
        if problem := files.read_file(file, stored):
            profile.warnings.add(problem)
        profile.progress("Reading configuration", done, len(found.files))
    files.add_times_and_scripts(stored, found.home)
    servers = configuration.mcp_servers
    for database in (file for file in catalog.databases if not file.error):
        try:
            if database.role is Role.GLOBAL:
                rows.read_global(profile.reader.open(database.path), stored)
            if database.role in (Role.GLOBAL, Role.WORKSPACE) and servers:
                rows.note_server_states(profile.reader.open(database.path), servers)
            if database.role is Role.CLI:
                store = profile.reader.open(database.path)
                rows.read_chat_store(store, database.chat_id, configuration)
        except UnreadableError as error:
            profile.warnings.add_unreadable(database.path, str(error))
    return stored
