"""Which stores will this user order from at this time?"""
