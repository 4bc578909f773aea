"""Any user inside a container, while on its node it is only the account. None of this needs root.

`choosing` decides what a node allows.
`identities` gives each container a user namespace where the account has the ids that it asks for.
That namespace has no other ids, so `switching` answers the calls that ask for them, by the rules in
`credentials`. When a process gives up root, `tracing` moves it to a namespace of its new user.
"""
