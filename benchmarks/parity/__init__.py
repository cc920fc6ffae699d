"""Agreement with other libraries, and of killed runs with unbroken ones."""
