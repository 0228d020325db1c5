"""What will be in this user's next basket?"""
