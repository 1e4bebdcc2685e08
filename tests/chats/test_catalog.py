from cursorkit.chats.profile import open_data


def test_every_era_gives_the_same_conversation(each_era, run):
    app = each_era.project("code/app")
    chat_id = each_era.chat(app, "Fix the parser")
    with open_data() as profile:
        (chat,) = profile.conversations()
        messages = list(profile.messages(chat))
    assert (chat.id, chat.title, chat.workspace_id) == (chat_id, "Fix the parser", app.id)
    assert [message.role for message in messages] == ["user", "assistant", "assistant"]
    assert messages[1].tool_calls[0].name == "read_file_v2"
    assert run.json("inventory")["messages"] == chat.messages == 3
