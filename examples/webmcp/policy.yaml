version: 1
id: shop
default: deny
rules:
  - id: large-orders
    when: {tool: add_to_cart, args.quantity: {gt: 10}}
    decision: needs_approval
    reason: a person checks orders of more than 10
  - id: shopping
    when: {tool: [add_to_cart, view_cart]}
    decision: allow
  - id: keep-the-cart
    when: {tool: empty_cart}
    decision: deny
    reason: only the customer empties the cart
