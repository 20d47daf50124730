"""From strings, chats and ids to tokens, and from descriptions of tokens to their positions."""
