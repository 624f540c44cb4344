# The SGDE authors' Yelp. No settings could be measured here, so RecBole's split takes theirs too.
models: yelp-paper
