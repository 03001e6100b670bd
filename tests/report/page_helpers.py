"""Reading a report that is open in a browser."""


def traces_in(card):
    """Scroll to a card, and return the traces of its chart once that is drawn."""
    card.scroll_into_view_if_needed()
    card.locator(".plot .trace path, .plot .hm image").first.wait_for(state="attached")
    return card.locator(".plot > div").evaluate("plot => plot.data")


def video_plays(page):
    video = page.locator("video")
    video.evaluate("video => video.play()")
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    video.evaluate("video => video.pause()")
    return video.evaluate("video => video.videoWidth > 0 && !video.error")


def episode_column(page, name):
    """Return the text of each cell that the episode table shows under a header."""
    headers = page.locator("#episodes th").all_text_contents()
    return page.locator(f"#episodes td:nth-child({headers.index(name) + 1})").all_text_contents()


def tooltip_rows(page, card):
    """Hover over the middle of a chart, and return the cells of the tooltip."""
    traces_in(card)
    plot = card.locator(".plot")
    # Scrolling hides the tooltip, and may not have ended yet.
    while not page.locator(".tooltip").is_visible():
        plot.hover(position={"x": 200, "y": 60})
        plot.hover()
    return [row.locator("td").all_text_contents() for row in page.locator(".tooltip tr").all()]


def drag_across(page, card, start=0.4, end=0.7):
    """Zoom a chart by dragging sideways between two shares of its width."""
    traces_in(card)
    box = card.locator(".nsewdrag").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + start * box["width"], middle)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], middle, steps=3)
    page.mouse.up()
    page.get_by_role("button", name="Reset zoom").wait_for()


def layout_of(card):
    traces_in(card)
    return card.locator(".plot > div").evaluate("plot => plot.layout")
