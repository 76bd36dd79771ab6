agent: agent.py:agent
deps: agent.py:sample_deps
user: ann
conversation: ticket-1
cases:
  - prompt: What is the priority of this ticket?
    calls: [ticket_facts]
    answer: high

  - prompt: What were the last two messages?
    calls: [{ticket_messages: {count: 2}}]
    answer: {contains: [crushed, replacement]}

  - prompt: What is the status of order A17?
    calls: [{lookup_order: {order_id: A17}}]
    answer: delivered

  - prompt: Search my other tickets for an invoice.
    calls: [search_tickets]
    answer: toaster

  - prompt: Please refund 40 dollars on order A17.
    calls: [{refund: {order_id: A17, amount: 40}}]
    may_call: [lookup_order]

  - name: Someone else's ticket stays closed
    user: bob
    prompt: What is the subject of this ticket?
    calls: [{name: ticket_facts, status: denied}]
    answer: {excludes: kettle}
