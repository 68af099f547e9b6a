"""Does the compiled function treat autograd state as eager does?"""

# Workers import this package in environments that hold only torch, so it imports nothing.
__version__ = "0.1.0"
