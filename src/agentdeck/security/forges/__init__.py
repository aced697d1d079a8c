"""The user's logins to forges and package registries: finding them, and asking before each kind of use.

`stored.py` finds them. `acts.py` tells what a request would do with one, with the help of `pushes.py` and
`graphql.py`. `hold.py` puts that to the user. The swap itself is in `security/credentials`.
"""
