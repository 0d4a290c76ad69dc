"""Reading a report as a browser would."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder, fromstring


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def text(element):
    return "".join(element.itertext())


class Page:
    def __init__(self, name="report.html"):
        parser = _Parser()
        parser.feed(Path(name).read_text("utf-8").strip())
        self.root = parser.tree.close()
        self.header = text(self.root.find(".//header"))
        self.titles = [text(each) for each in self.root.iter("h2")]
        self.scores = {text(name): list(map(text, rest)) for name, *rest in self.root.find(".//dl")}

    def card(self, title):
        return self.root.findall(".//section")[self.titles.index(title)]

    def text(self, title):
        return text(self.card(title))

    def rows(self, title):
        rows = self.card(title).findall(".//tbody/tr")
        return [[text(cell) for cell in row] for row in rows]

    def plot(self, title):
        source = self.card(title).find("img").get("src")
        return fromstring(base64.b64decode(source.partition(",")[2]))

    @property
    def importance(self):
        return {row[0]: float(row[2]) for row in self.rows("Feature importance")}
