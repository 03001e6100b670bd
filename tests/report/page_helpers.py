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
