agent: agent.py:agent
# Made-up results, so that a score depends on the model alone and needs no network.
stubs:
  essential_info: "A large and walkable city. Weather now: clear sky, 18 °C."
  budget_basics: Expect about 120 USD a day for lodging, meals and transport.
  local_flavor: The morning market, the old quarter and a cooking class.
cases:
  - prompt: Tokyo, 5 days, food and culture
    calls:
      - essential_info: {destination: {contains: Tokyo}}
      - budget_basics: {destination: {contains: Tokyo}, days: 5}
      - local_flavor: {destination: {contains: Tokyo}, interests: {contains: [food, culture]}}
    answer: {contains: [Tokyo, 120], matches: '(?m)^(#|\*\*)'}

  - name: General advice is passed on as general
    prompt: Plan three days in Oslo. I like museums.
    stubs:
      budget_basics: "General advice, as web search is not available: price one day, and multiply by 3."
    calls: [essential_info, {budget_basics: {days: 3}}, local_flavor]
    answer: general

  - prompt: Thank you, that is all.
    calls: []
