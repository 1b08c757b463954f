<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id>{{ site.id.urn }}</id>
<title type="text">{{ site.title }}</title>
<updated>{{ updated|iso }}</updated>
<author><name>{{ site.title }}</name></author>
<generator>Plait</generator>
<link rel="self" type="application/atom+xml" href="{{ site.base_url }}feed.xml"/>
<link rel="alternate" type="text/html" href="{{ site.base_url }}index.html"/>
{% for id, run in runs %}
<entry>
<id>{{ urn("run " ~ id) }}</id>
<title type="text">{{ id }}: {{ run.status|replace("_", " ") }}</title>
<published>{{ run.created|iso }}</published>
<updated>{{ run.updated|iso }}</updated>
<link rel="alternate" type="text/html" href="{{ site.base_url }}runs/{{ id|folder }}/index.html"/>
<summary type="text">A run of {{ run.graph }}, with {{ run.heads[id].seq|many("post") }}.</summary>
</entry>
{% endfor %}
{% for key, test in tests %}
<entry>
<id>{{ urn("crashtest " ~ key) }}</id>
<title type="text">Crash test of {{ test.graph }}: {{ "passed" if test.ok else "failed" }}</title>
<updated>{{ test.published|iso }}</updated>
<link rel="alternate" type="text/html" href="{{ site.base_url }}crashtests/{{ key|folder }}.html"/>
<summary type="text">{{ test.kills|many("kill") }}.</summary>
</entry>
{% endfor %}
</feed>
